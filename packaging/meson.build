# What `meson install` gives besides the programs.
documents = get_option('datadir') / 'doc/weir'
install_subdir('../docs', install_dir: documents, strip_directory: true)
install_subdir('../config', install_dir: documents / 'examples', strip_directory: true)

install_data('completion.bash', 'completion.bash', rename: ['weir', 'weirctl'],
  install_dir: get_option('datadir') / 'bash-completion/completions')

configure_file(input: 'weir.service.in', output: 'weir.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: get_option('unitdir'))

lowdown = find_program('lowdown', required: get_option('man'))
pages = [
  ['weir.8', 'layer-4 load balancer, NAT gateway and SYN proxy',
   ['../docs/deployment.md', '../docs/balancer.md', '../docs/health.md', '../docs/dns.md',
    '../docs/gateway.md', '../docs/carrier-nat.md', '../docs/synproxy.md',
    '../docs/cluster.md'], ['--program', weir]],
  ['weirctl.8', 'control a running weir',
   ['../docs/control.md', '../docs/operations.md', '../docs/troubleshooting.md'],
   ['--program', weirctl]],
  ['weir.yaml.5', 'the configuration of weir', ['../docs/configuration.md'], []],
]
foreach page : lowdown.found() ? pages : []
  custom_target(page[0], input: page[2], output: page[0],
    command: [find_program('manual.py'), '--lowdown', lowdown, '--version', meson.project_version(),
              '--summary', page[1], page[3], '@OUTPUT@', '@INPUT@'],
    install: true, install_dir: get_option('mandir') / 'man' + page[0].split('.')[-1])
endforeach
