"""Check an FP8 folder against its manifest, config and policy.

Every listed file is hashed, and every tensor is checked as loading would check it. The model is not run: that is
`vox8 check`. Files that the manifest does not list are ignored.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR", help="A folder or a hub id.")


def run(args: argparse.Namespace) -> int:
    from vox8.loading.folder import find_folder
    from vox8.models.voxcpm2.validate import validate

    found = validate(find_folder(args.model))
    print(f"{args.model} is intact: {found.files} files, {found.size:,} bytes")
    print(f"{found.fp8_linears} FP8 linears, {found.static_linears} with static activation scales")
    if policy := found.policy:
        print(f"Format version {policy.format_version}, scheme {policy.scheme}")
        print(f"Made from {policy.source.model} at {policy.source.revision}")
        for adapter in policy.adapters:
            print(f"With the LoRA adapter {adapter.name} at scale {adapter.scale:g}")
    else:
        print("It was not written by vox8, so there is no policy to check")
    return 0
