"""The little of a project that every stage needs. An edit here reruns them all."""
