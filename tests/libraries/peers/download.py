"""Fetches models of the hub, so that a hub out of reach can be told from a failed export."""

import sys

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    for repository in sys.argv[1:]:
        for file in "config.json", "model.safetensors":
            hf_hub_download(repository, file)
