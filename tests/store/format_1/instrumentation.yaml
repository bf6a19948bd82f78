'2026-12-25 08:13:30.905223':
  name: format_1
  system:
    os: Linux-7.3.0-fc-v793-x86_64-with-glibc2.36
    arch: x86_64
    python: 3.11.7
  results:
  - trace:
      walltime: 10.21
      cputime: 10.0
  - dedup:
      walltime: 8.234
      cputime: 0.0
  - bench:
      walltime: 3595.951
      cputime: 3040.0
  - profile:
      walltime: 6388.763
      cputime: 2760.0
  - report:
      walltime: 41.493
      cputime: 40.0
