"""The user's own Python, named as `package.module:name`.

`capture` takes a snapshot of it. Trials and models run that snapshot and never the files
themselves, so an edit cannot change what is training or what was trained.
"""

from nets.usercode.importer import located, place_of, users_line
from nets.usercode.search import capture, unchanged
from nets.usercode.snapshot import Code

__all__ = ["Code", "capture", "located", "place_of", "unchanged", "users_line"]
