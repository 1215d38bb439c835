policy = declare_dependency(
  dependencies: [net, cc.find_library('m')],
  link_with: static_library('policy', 'ownership.c', 'schedule.c', 'schedule_table.c', 'snapshot.c',
    'survey.c',
    dependencies: net))
