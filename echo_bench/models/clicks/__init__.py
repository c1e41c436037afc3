"""Recommendation: a model of rows with numbers and categories, and the task of clicks."""
