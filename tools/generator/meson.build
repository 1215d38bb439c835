generator_sources = files(
  'exchange.c', 'flows.c', 'form.c', 'link.c', 'link_memif.c', 'link_packet.c', 'main.c',
)
