"""Inspect: why does this image get its verdict?"""
