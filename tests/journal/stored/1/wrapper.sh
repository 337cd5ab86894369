_dir=$2 _in=$3 _cat=$4; shift 4
exec 9>&0 </dev/null
trap : TERM INT HUP
{ trap : TERM INT HUP
  { trap '_hit=signalled' TERM INT HUP; _hit=
    (exec "$@" <"$_in" 2>&4 4>&- 9>&-)
    echo $? $_hit >&9
  } | (trap '' TERM INT HUP; LC_ALL=C exec "$_cat" >"$_dir/stdout" 4>&-) || : >"$_dir/exit"
} 4>&1 | (trap '' TERM INT HUP; LC_ALL=C exec "$_cat" >"$_dir/stderr") || : >"$_dir/exit"
