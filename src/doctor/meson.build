doctor = declare_dependency(
  dependencies: config,
  link_with: static_library('doctor',
    'cpus.c', 'devices.c', 'doctor.c', 'key.c', 'machine.c', 'memory.c', 'sockets.c', 'sysfs.c',
    dependencies: config))
