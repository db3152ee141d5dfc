# --get-user-env adds the login environment beneath what is exported.
export KEPT=yes DROPPED=yes
show='echo "${KEPT-unset} ${DROPPED-unset} ${HOME:+home}"'
output_of --export=KEPT --get-user-env=L --wrap "$show" | tail -1
(unset HOME; output_of --get-user-env --wrap "$show" | tail -1)
