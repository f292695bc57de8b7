"""Time the steps of an unchanged program from inside it. It runs under the user's Python, from 3.9 on."""
