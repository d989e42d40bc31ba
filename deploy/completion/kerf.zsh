#compdef kerf
compadd -- ${(f)"$(kubectl_complete-kerf "${(@)words[2,CURRENT]}")"} || _files
