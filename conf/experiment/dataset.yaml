# @package _global_
# A trace set's own solutions on all its workloads. Needs dataset=PATH.
defaults:
  - override /trace: dataset
