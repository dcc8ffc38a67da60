"""What passes between the rasteriser and its child processes, over a socket pair.

A request is one JSON message that carries the document's open descriptor. A reply is the lengths
of its two parts, a JSON header, and raw bytes.
"""

import struct

LENGTHS = struct.Struct("!IQ")
MAX_REQUEST = 4096
