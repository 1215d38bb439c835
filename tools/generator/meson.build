generator_sources = files('exchange.c', 'flows.c', 'link_memif.c', 'link_packet.c', 'main.c')
