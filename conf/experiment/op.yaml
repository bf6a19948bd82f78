# @package _global_
# Your own operation and kernels for it. Needs trace.reference=FILE.py and candidates=[FILE].
defaults:
  - override /trace: op
