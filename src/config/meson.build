config_sources = [
  'check.c',
  'check_nat.c',
  'check_ports.c',
  'check_services.c',
  'compile.c',
  'compile_ids.c',
  'compile_map.c',
  'compile_nat.c',
  'compile_ports.c',
  'compile_services.c',
  'compile_sites.c',
  'copy.c',
  'diff.c',
  'edit.c',
  'equal.c',
  'load.c',
  'node.c',
  'node_parse.c',
  'node_print.c',
  'read.c',
  'reload.c',
  'report.c',
  'scalars.c',
  'scalars_net.c',
  'schema.c',
  'schema_ports.c',
  'schema_services.c',
  'text.c',
  'write.c',
]

config_needs = [policy, dependency('yaml-0.1')]
config = declare_dependency(
  dependencies: config_needs,
  link_with: static_library('config', config_sources,
    # The schema's callbacks share signatures, and few of them need every argument.
    c_args: '-Wno-unused-parameter',
    dependencies: config_needs))
