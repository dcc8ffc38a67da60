"""Look up an entry of an LDAP export by its name, however that name is spelt."""

import argparse
import json
import sys
from pathlib import Path

import ldap.dn
import ldif

INDEX = Path("index.json")


def normal(name: str) -> str:
    """OpenLDAP's C library parses the name."""
    return ldap.dn.dn2str(ldap.dn.str2dn(name)).casefold()


def write_index(export: Path) -> None:
    with export.open("rb") as stream:
        parser = ldif.LDIFRecordList(stream)
        parser.parse()
    index = {normal(name): entry["description"][0].decode() for name, entry in parser.all_records}
    INDEX.write_text(json.dumps(index, sort_keys=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("name", nargs="?", help="a distinguished name")
    choice.add_argument("--index", type=Path, metavar="LDIF", help=f"write {INDEX} instead")
    arguments = parser.parse_args()
    if arguments.index:
        write_index(arguments.index)
    elif found := json.loads(INDEX.read_text()).get(normal(arguments.name)):
        print(found)
    else:
        sys.exit(f"no entry {arguments.name}")


if __name__ == "__main__":
    main()
