generator_sources = files('exchange.c', 'flows.c', 'link_memif.c', 'link_packet.c', 'main.c')
# It takes DPDK's definitions of the headers, and none of its libraries.
generator_needs = dpdk.partial_dependency(compile_args: true)
