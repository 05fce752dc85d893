"""The runner on Linux as users have it: in a virtual machine with systemd, logind, cgroup v2 and AppArmor."""
