# What libkerf-limit.so is made of. It must load into any image from glibc 2.17 on.

limiter_grant = files('grant.c')
limiter_sources = limiter_grant + files('blocks.c', 'budget.c', 'context.c', 'driver.c',
  'footprint.c', 'graph.c', 'guest.c', 'launch.c', 'log.c', 'memory.c', 'meter.c', 'observer.c',
  'os.c', 'pool.c', 'route.c', 'throttle.c', 'view.c', 'vmm.c')

# A custom target, since Meson would give the limiter a run path to a library of its own.
limiter_libdl = custom_target(input: 'stub/libdl.c', output: 'libdl-stub.so',
  command: [cc.cmd_array(), '-shared', '-nostdlib', '-fPIC', '-Wl,-soname,libdl.so.2', '@INPUT@',
            '-o', '@OUTPUT@'])

# Large-file and fortified calls need newer versions of glibc. route.c needs -O2.
limiter_args = ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE']
limiter_args += sanitized ? '-DLIMITER_SANITIZED' : '-O2'
limiter_link_args = ['-Wl,-Bsymbolic', '-Wl,-z,nodelete']
limiter_link_args += sanitized ? [] : limiter_libdl.full_path()

executable('gpu-check', 'check/gpu-check.c', '../sim/client.c', include_directories: nvidia_include)
