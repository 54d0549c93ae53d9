"""What can be measured: the registry, ops, studies, peers and plug-ins."""
