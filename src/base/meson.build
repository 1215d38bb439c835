base = declare_dependency(
  include_directories: includes,
  link_with: static_library('base', 'alloc.c', 'error.c', 'files.c', 'log.c',
    'thread.c', 'words.c',
    include_directories: includes))
