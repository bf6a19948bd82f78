# For a first look at whether kernels are right. With two processes, only large differences in speed get a verdict.
min_processes: 2
max_processes: 2
