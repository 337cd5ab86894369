# Prints what Claude would. The account is spent at "cut", until the variable RESET is set.
prompt=$(cat)
echo "$* <- $prompt" >>calls
echo '{"type":"system","subtype":"init","session_id":"the-conversation"}'
echo '{"type":"assistant","message":{"id":"m","content":[{"type":"tool_use","id":"t","name":"Read","input":{}}]}}'
result='{"type":"result","subtype":"success","total_cost_usd":0.25,"is_error":%s,"result":"%s"}\n'
case $RESET$prompt in
fails) printf "$result" true "Prompt is too long" ;;
cut) printf "$result" true "Claude AI usage limit reached|$(($(date +%s) + 9000))" ;;
*) printf "$result" false "Fine." ;;
esac
