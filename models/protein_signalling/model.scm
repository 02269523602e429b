# The accepted pathway among eleven signalling molecules in human T cells. Values are on a log scale.
pip3 -> plc
pip3, plc -> pip2
pip2, plc -> pkc
pkc -> pka
pka, pkc -> raf
pka, pkc -> p38
pka, pkc -> jnk
pka, pkc, raf -> mek
pka, mek -> erk
pka, pip3, erk -> akt
