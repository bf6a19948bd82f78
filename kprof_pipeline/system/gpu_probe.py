"""A child process that prints the GPUs that PyTorch sees."""

import json

import torch

if __name__ == "__main__":
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    print(json.dumps([{"gpu": c.name, "gpu_uuid": str(c.uuid), "gpu_arch": f"{c.major}.{c.minor}"} for c in cards]))
