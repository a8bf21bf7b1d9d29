"""This host as the invoking user sees it. Standard library only: it runs before the environment exists."""
