weirctl_sources = files('arguments.c', 'connection.c', 'help.c', 'main.c', 'table.c', 'views.c')
weirctl_needs = [commands, dependency('jansson', version: '>=2.14')]
