weirctl_sources = files('arguments.c', 'findings.c', 'help.c', 'main.c',
  'pcapng.c', 'rows.c', 'stream.c', 'table.c', 'text.c', 'top.c', 'upload.c', 'views.c')
weirctl_needs = [commands, dependency('jansson', version: '>=2.14'), dependency('ncursesw'),
  dependency('glib-2.0', include_type: 'system'), cc.find_library('unistring')]
