# Each NAME is fuzz_NAME.c with the inputs in seeds/NAME, and gets this many runs as a test.
# One a line, sorted.
fuzz_targets = {
  'config': 2000,
  'config_edit': 300,
  'control': 200,
  'dns_reply': 20000,
  'engine': 60,
  'frames': 500,
  'health_dialogue': 20000,
  'health_reply': 20000,
  'import': 1000,
  'journal': 5000,
  'memif': 5000,
  'metrics': 300,
  'nat_log': 3000,
  'offload': 5000,
  'replication': 1000,
  'routes': 3000,
  'state_file': 20, # each waits about a second
  'vrrp': 20000,
}
# These run a whole node.
with_node = ['control', 'metrics', 'replication', 'state_file']
# These take engines or mbufs from tests/rig.
with_rig = ['engine', 'frames', 'memif', 'offload', 'vrrp']

engine_link_args = ['-Wl,--wrap=schedule_build']
foreach hook : ['cmp1', 'cmp2', 'cmp4', 'cmp8', 'const_cmp1', 'const_cmp2', 'const_cmp4',
                'const_cmp8', 'switch']
  engine_link_args += ['-Wl,--wrap=__sanitizer_cov_trace_' + hook,
                       '-Wl,--defsym=__wrap___sanitizer_cov_trace_@0@=ignore_comparison'.format(hook)]
endforeach
own_link_args = {'engine': engine_link_args, 'metrics': ['-Wl,--wrap=socket_listen']}

foreach name, runs : fuzz_targets
  target = {'sources': ['fuzz_' + name + '.c'] + (name in with_node ? ['node.c'] : []),
            'dependencies': name in with_rig ? [rig, io] : test_dependencies}
  if get_option('sanitized')
    program = executable('fuzz_' + name, kwargs: target,
      link_args: ['-fsanitize=fuzzer'] + own_link_args.get(name, []))
    test('fuzz_' + name, find_program('run'), args: [program, '-seed=1', '-runs=@0@'.format(runs)],
      suite: 'fuzz', workdir: meson.project_source_root(), timeout: 300)
  else
    # Never built: this gives clang-tidy and editors the flags.
    static_library('fuzz_' + name, build_by_default: false, kwargs: target)
  endif
endforeach
