"""The emulator's address map. Kinds of memory lie far apart, so that a stray address is in none of them."""

LOCAL_BASE = 0x4000_0000  # a local address is its own generic address
LOCAL_BYTES = 2**24

SHARED_START = 0x400  # as on a GPU, which keeps the first KiB of a block's shared memory for itself
RESERVED_START = 0x40  # the part of that which cooperative groups use
RANK_SHIFT = 24  # a shared address holds its block's rank in the cluster from this bit up
SHARED_WINDOW = 2**40  # plus a shared address, its generic address
SHARED_WINDOW_BYTES = 2**32

CODE_BASE = 2**48  # functions lie from here, in the order of the text
FUNCTION_BYTES = 16

GLOBAL_BASE = 2**56  # above any address that a driver gives out
SLOT_SHIFT = 34  # each allocation has a slot of this many bits to itself, and no slot is used twice
