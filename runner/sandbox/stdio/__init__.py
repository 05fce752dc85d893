"""For back ends whose guest is reached only through the standard streams of a client program.

That is all that Docker, Podman and sbx have in common, whether the engine is on this machine or in a VM.
"""
