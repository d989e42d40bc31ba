# What libkerf-limit.so is made of. It must load into any image from glibc 2.17 on.

limiter_parsers = files('allocation.c')
limiter_sources = limiter_parsers + files('blocks.c', 'budget.c', 'container.c', 'context.c',
  'driver.c', 'footprint.c', 'forecast.c', 'graph.c', 'launch.c', 'loader.c', 'log.c', 'memory.c',
  'memory_info.c', 'meter.c', 'observer.c', 'os.c', 'pool.c', 'route.c', 'sources.c',
  'throttle.c', 'turns.c', 'usage_map.c', 'utilization.c', 'vmm.c')

# Large-file and fortified calls need newer versions of glibc. route.c needs -O2.
limiter_args = ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE']
limiter_args += sanitized ? '-DLIMITER_SANITIZED' : '-O2'
limiter_link_args = ['-Wl,-Bsymbolic', '-Wl,-z,nodelete']

executable('gpu-check', 'check/allocations.c', 'check/calls.c', 'check/card.c', 'check/crowd.c',
  'check/gpu-check.c', 'check/output.c', 'check/overhead.c', 'check/timeslices.c',
  'check/work.c', '../sim/client.c', include_directories: nvidia_include)
