#!/bin/sh
# Make three small repositories under repos/, each indented in its own way.
set -eu
cd "$(dirname "$0")"

repository() {
    git init --quiet --initial-branch=main "repos/$1"
    printf "$3" >"repos/$1/$2"
    git -C "repos/$1" add .
    git -C "repos/$1" -c user.name=example -c user.email=example@localhost commit --quiet --message Begin
}

repository api main.py 'def main():\n    print("api")\n'
repository web main.js 'function main() {\n  console.log("web");\n}\n'
repository worker main.go 'package main\n\nfunc main() {\n\tprintln("worker")\n}\n'
