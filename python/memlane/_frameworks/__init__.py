"""What the plug-ins are made of. A module that is named for a framework imports it."""
