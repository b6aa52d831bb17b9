"""Writes sizes into the values of Helm releases.

`releases` renders each release as it is, and finds the report's workloads in the output. `search`
then takes a release through these steps:

1. `candidates` lists the keys that may set a figure, and gives each a number as its marker.
2. The release is rendered with all markers at once. `keys` reads from the output which key sets
   which field, and works out the keys' new values.
3. `layers` chooses the file in which each value is written, and `anchors` keeps the edit from
   spreading through aliases.
4. The edited files are read and rendered again, and `proof` compares the two outputs.
"""
