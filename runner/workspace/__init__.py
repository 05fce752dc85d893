"""Git: the user's repository, the guest's private view of it, and saving what the guest leaves."""
