"""The classes that the plug-ins give to the frameworks. Importing one imports its framework."""
