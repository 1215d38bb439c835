base = declare_dependency(
  include_directories: includes,
  link_with: static_library('base', 'alloc.c', 'error.c', 'list.c', 'log.c',
    include_directories: includes))
