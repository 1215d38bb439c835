if get_option('races')
  races = declare_dependency(sources: files('annotations.c'),
    link_args: ['-Wl,--wrap=rte_pktmbuf_pool_create', '-Wl,--wrap=rte_eal_remote_launch',
                '-Wl,--wrap=rte_eal_mp_wait_lcore', '-Wl,--wrap=sem_clockwait'])
else
  # Never built: this gives clang-tidy and editors the flags.
  static_library('races', 'annotations.c', dependencies: dpdk, build_by_default: false)
endif
