# sdiag has the lines that monitoring reads.
sdiag | grep -oE '^\s*(Server thread count|Agent queue size|DBD Agent queue size|Jobs (submitted|started|completed|canceled|failed|pending|running)|Last cycle):'
