"""Prompt files and chats."""
