# Completion for perfleet, perfleet-agent and perfleet-collector. Commands, flags and the kinds of
# their values come from each program's --help.

# Offers the lines of standard input that start with $1. Hosts choose their own names, so those
# must never pass through compgen -W, which expands its words.
_perfleet_offer() {
	local word
	while IFS= read -r word; do
		if [[ $word == "$1"* ]]; then
			printf -v word %q "$word"
			COMPREPLY+=("$word")
		fi
	done
}

# Completes the last item of a list with commas. $1 is the list, and the rest are the items.
_perfleet_list() {
	local before=${1%"${1##*,}"}
	mapfile -t COMPREPLY < <(compgen -P "$before" -W "${*:2}" -- "${1##*,}")
}

_perfleet_files() {
	compopt -o "$1" 2>/dev/null
}

# Offers what the client prints for these arguments.
_perfleet_ask() {
	local i connection=()
	for ((i = 2; i < ${#words[@]}; i++)); do
		case ${words[i]} in
		--collector | --token-file | --ca-file)
			connection+=("${words[i]}" "${words[i + 1]/#\~\//$HOME/}")
			;;
		--collector=* | --token-file=* | --ca-file=*) connection+=("${words[i]}") ;;
		esac
	done
	_perfleet_offer "$current" < <("$program" "$@" --timeout 2 "${connection[@]}" 2>/dev/null)
}

_perfleet_deletable() {
	case " ${words[*]:2} " in
	*' host '*) _perfleet_ask hosts --format names ;;
	*' stream '*) _perfleet_ask streams --format ids --limit 1000 ;;
	*) _perfleet_list "$current" host stream ;;
	esac
}

# The help of report's --by lists the keys, over several lines.
_perfleet_keys() {
	local pattern='labels,[[:space:]]+and([^(]*)'
	[[ $("$program" report --help 2>/dev/null) =~ $pattern ]] &&
		_perfleet_list "$current" "${BASH_REMATCH[1]//,/ }"
}

# $1 is the name that --help gives the value.
_perfleet_value() {
	case $1 in
	*FILE) _perfleet_files default ;;
	*DIR | PATH) _perfleet_files dirnames ;;
	*'|'*) _perfleet_list "$current" "${1//|/ }" ;;
	host) _perfleet_list "$current" host ;;
	HOST) _perfleet_ask hosts --format names ;;
	MODE) _perfleet_list "$current" auto fp dwarf none ;;
	KIND\[*) _perfleet_list "$current" speeds tracepoints probes hardware software counters all none ;;
	STYLE) _perfleet_list "$current" auto path virtual ;;
	PID*) _perfleet_list "$current" "$(cd /proc && echo [0-9]*)" ;;
	KEYS) _perfleet_keys ;;
	EVENT | EVENTS)
		_perfleet_list "$current" cycles instructions cache-misses branch-misses \
			cpu-clock task-clock page-faults context-switches
		;;
	esac
}

# Fills values: for each flag in the help text $1, the name of its value or "".
_perfleet_read_flags() {
	local line flag value pattern='^ {2,6}((-[[:alpha:]], )*--[a-z0-9-]+)( ([^ ]+))?'
	while IFS= read -r line; do
		[[ $line =~ $pattern ]] || continue
		value=${BASH_REMATCH[4]}
		for flag in ${BASH_REMATCH[1]//,/}; do values[$flag]=$value; done
	done <<<"$1"
}

# $1 is the usage line, whose operands say what comes beside the flags.
_perfleet_operand() {
	local choices='\[([^]]*\|[^]]*)\]'
	if [[ $1 == *FILE* ]]; then
		_perfleet_files default
	elif [[ $1 == *'stream ID'* ]]; then
		_perfleet_deletable
	elif [[ $1 == *BURST* ]]; then
		_perfleet_ask bursts --format ids
	elif [[ $1 =~ $choices ]]; then
		_perfleet_list "$current" "${BASH_REMATCH[1]//|/ }"
	fi
}

_perfleet() {
	local program=${1/#\~\//$HOME/} current=$2 words help IFS=$' \t\n'
	local -A values=()
	COMPREPLY=()
	# Not COMP_WORDS, which is also split at the colons of a URL. The last word is being typed.
	read -ra words <<<"${COMP_LINE:0:COMP_POINT}_"
	local typed=${words[-1]%_} previous=${words[-2]}

	help=$("$program" --help 2>/dev/null) || return
	if [[ $help == *$'\nCommands:\n'* ]]; then
		if ((${#words[@]} == 2)) || [[ $previous == help ]]; then
			_perfleet_list "$current" --help --version \
				"$(sed -n 's/^  \([a-z][a-z]*\) .*/\1/p' <<<"$help")"
			return
		fi
		help=$("$program" "${words[1]}" --help 2>/dev/null) || return
	fi
	_perfleet_read_flags "$help"

	if [[ $previous == -- && $help == *'[-- COMMAND'* ]]; then
		mapfile -t COMPREPLY < <(compgen -c -- "$current")
		_perfleet_files default
	elif [[ " ${words[*]} " == *' -- '* ]]; then
		_perfleet_files default
	elif [[ $typed == --*=* ]]; then
		_perfleet_value "${values[${typed%%=*}]-}"
	elif [[ ${values[$previous]-} ]]; then
		_perfleet_value "${values[$previous]}"
	else
		if [[ $typed != -* ]]; then _perfleet_operand "${help%%$'\n'*}"; fi
		if [[ $typed == -* || (${#COMPREPLY[@]} == 0 && $help != *'FILE|-'*) ]]; then
			mapfile -t COMPREPLY < <(compgen -W "${!values[*]}" -- "${current:---}")
		fi
	fi
}

complete -F _perfleet perfleet perfleet-agent perfleet-collector
