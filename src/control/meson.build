# The table of commands is apart, because weirctl shares it and does without DPDK.
commands = declare_dependency(
  dependencies: base,
  link_with: static_library('commands', 'commands.c', dependencies: base))

control_needs = [
  commands,
  config,
  get_variable('io', []),
  dependency('jansson'),
  dependency('libevent'),
  dependency('openssl'),
]
control = declare_dependency(
  dependencies: control_needs,
  link_with: static_library('control',
    'attack.c',
    'call.c',
    'carry_over.c',
    'daemon.c',
    'handle_backends.c',
    'handle_config.c',
    'handle_flows.c',
    'handle_neighbors.c',
    'handle_services.c',
    'handle_status.c',
    'handlers.c',
    'health.c',
    'health_http.c',
    'health_probe.c',
    'health_settings.c',
    'ledger.c',
    'match.c',
    'monitor.c',
    'reload.c',
    'running.c',
    'save.c',
    'server.c',
    'socket_file.c',
    'state_restore.c',
    'state_save.c',
    'values.c',
    dependencies: control_needs))
