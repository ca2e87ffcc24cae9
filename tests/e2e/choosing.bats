#!/usr/bin/env bats
# --include, --ignore-from and --files-from, held against rsync.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load common

setup() {
    enter_work_folder
    mkdir -p src/{a/deep/deeper,b,cache,empty}
    for name in top.c top.log '#odd' 'two words' a/{1.c,2.h} a/deep/{3.c,4.log} a/deep/deeper/5.c b/6.c cache/7.c; do
        echo "$name" >"src/$name"
    done
    ln -s a/deep src/link
    chmod 750 src/a
    touch -d 2020-01-01 src/a src/a/deep
}

describe() { (cd "$1" && find . -mindepth 1 -printf '%P %y %m %l\n' | sort); }

# like_rsync OPTION...: both tools start from a DEST that has an extra file in each folder.
like_rsync() {
    local dest rsync_options=("${@/#--ignore/--exclude}")
    rm -rf hosts by-rsync
    for dest in hosts/n1/dest by-rsync; do
        mkdir -p "$dest"/{a/deep,b}
        touch "$dest"/{,a/,a/deep/,b/}extra.{c,log}
    done
    echo "with $*"
    rsync -a "${rsync_options[@]}" src/ by-rsync
    on 1 push -q "$@" src/ dest
    diff <(describe by-rsync) <(describe hosts/n1/dest)
    diff -r --no-dereference by-rsync hosts/n1/dest
    on 1 verify -q "$@" src/ dest
}

@test "the first pattern that matches decides, also what --delete spares" {
    like_rsync --include '*/' --include '*.c' --ignore '*'
    like_rsync --delete --include '*/' --include '*.c' --ignore '*'
    like_rsync --delete --ignore '*.log' --include top.log
    like_rsync --delete --include top.log --ignore '*.log'
    like_rsync --include '/a/***' --ignore '*'
    like_rsync --include deep/ --ignore 'deep/***'
    like_rsync --include deep/3.c --include /top.c --include /6.c --ignore '*.c'
    like_rsync --include cache/7.c --ignore cache
}

@test "--ignore-from reads comments, signs and the mark that clears" {
    printf '%s\n' top.c '!' '# note' '; note' '' '+ 4.log' '- *.log' cache/ 'two words' >patterns
    like_rsync --delete --ignore-from patterns
    printf '%s\0' '+ 4.log' '*.log' cache/ >patterns
    like_rsync --from0 --ignore-from patterns
}

@test "a list of patterns from Windows, with stray blanks, works as a clean one" {
    printf '\xef\xbb\xbf*.log \r\n  \r\n\tcache/\r\n' >patterns
    on 1 push -q --ignore-from - src/ dest <patterns
    rsync -a --exclude '*.log' --exclude cache/ src/ by-rsync
    diff <(describe by-rsync) <(describe hosts/n1/dest)
}

@test "--files-from takes the names, the folders on the way, and what rsync takes of listed folders" {
    printf '%s\n' '# note' a/deep/3.c /top.c '' 'two words' b a//1.c top.c ./cache/7.c link >list
    like_rsync --files-from list
    assert_equal "$(stat -c %Y hosts/n1/dest/a)" "$(stat -c %Y src/a)"
    like_rsync --files-from list --delete
    like_rsync --files-from list --delete -r
    like_rsync --files-from list --ignore '*.c'
    like_rsync --files-from list --ignore cache/ --ignore deep
    printf '%s\n' a/1.c a/ a/deep/./deeper/5.c link/3.c >list
    like_rsync --files-from list --delete
    printf '%s\n' b/6.c . >list
    like_rsync --files-from list --delete
    (cd src && find . -print0) >list
    like_rsync --files-from list --from0
    like_rsync --files-from list --from0 -r --delete
}

@test "--files-from works with a source on a host, with --read-on-hosts, and with --atomic" {
    printf 'a/1.c\r\nb/6.c\r\n' >list
    mkdir -p hosts/n1 hosts/n2/atomic/a
    cp -a src hosts/n1/
    touch hosts/n2/atomic/a/stays
    on 2 push -q --files-from - n1:src remote <list
    on 2 push -q --files-from list --read-on-hosts src shared
    on 2 push -q --files-from list --atomic --delete src atomic
    assert_equal "$(find hosts/n2 -type f -not -path '*/.cache/*' -printf '%P\n' | sort | xargs)" \
        'atomic/a/1.c atomic/a/stays atomic/b/6.c remote/a/1.c remote/b/6.c shared/a/1.c shared/b/6.c'
}

@test "all of the folder that a list starts from is a source, and is never changed" {
    mkdir -p hosts/n1/dest/a
    cp -a src hosts/n1/dest/a/
    source=hosts/n1/dest/a/src
    on 1 push -q -r --delete --files-from - "$source" dest <<<a
    assert_same_tree src "$source"
    inode=$(stat -c %i "$source/a")
    on 1 push -q --atomic --files-from - "$source" dest/a/src <<<a/1.c
    assert_equal "$(stat -c %i "$source/a")" "$inode"
}

@test "verify looks only at the chosen files" {
    on 1 push -q src/ dest
    echo changed >hosts/n1/dest/top.log
    on 1 verify -q --files-from - src dest <<<top.c
    run -3 on 1 verify --files-from - src dest <<<top.log
    assert_output --partial top.log
    run -3 on 1 verify --include top.log --ignore '*' src/ dest
}

@test "--include chooses the members of an archive" {
    tar -C src -czf src.tgz .
    on 1 push -q --extract --include '*/' --include '*.h' --ignore '*' src.tgz dest
    assert_equal "$(find hosts/n1/dest ! -type d -printf %P)" a/2.h
}

@test "a choice that takes less or more than it seems to earns a warning" {
    run -0 on 1 push --include '*.c' src/ dest
    assert_output --partial "add --include '*/' --ignore '*'"
    run -0 on 1 push --files-from - src other <<<b
    assert_output --partial 'b is listed without anything in it; -r takes'
    run -0 on 1 push --delete --files-from /dev/null src dest
    cmp {src,hosts/n1/dest}/top.c
}

@test "a bad list is refused before any host is touched" {
    refused() {
        run -2 on 1 push "${@:2}" dest
        assert_output --partial "$1"
    }
    refused 'src/absent: No such file' --files-from - src <<<absent
    refused 'ends with a blank' --files-from - src <<<'top.c '
    refused "has '..'" --files-from - src <<<a/../../list
    refused 'src/top.c/: Not a directory' --files-from - src <<<top.c/x
    refused 'both as a symbolic link and as a folder' --files-from - src <<<$'link\nlink/3.c'
    refused 'both as a symbolic link and as a folder' --files-from - src <<<$'link\nlink/'
    refused 'needs one SOURCE' --files-from /dev/null src/a src/b
    refused 'needs a folder as SOURCE' --files-from /dev/null src/top.c
    refused 'needs a folder as SOURCE' --files-from /dev/null -
    refused 'standard input can be only one thing' --files-from - --ignore-from - src
    refused 'absent: No such file' --ignore-from absent src
    refused "'[z-a]' is not a valid pattern" --include '[z-a]' src
    refused 'holds zero bytes' --files-from <(printf 'top.c\0') src
    assert [ ! -e hosts/n1/dest ]
}
