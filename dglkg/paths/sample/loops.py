"""What the sampler's compiled loops share.

numba checks only a function's own file before it reuses cached machine code. After you edit a compiled
function that another file calls, delete `dglkg/paths/__pycache__`.
"""

from numba.extending import register_jitable

from dglkg.data.numbering import reverse_relation

# Marks a function that compiled code calls, and that makes no new arrays. It is compiled into its callers,
# which is much quicker than compiling it for Python too. `_nrt=False` turns off numba's reference counts,
# which would otherwise be updated for every array that is passed to it.
subroutine = register_jitable(_nrt=False)

reverse = subroutine(reverse_relation)
