"""Sends one mail, or says what the user has yet to approve."""

import sys

from airlock import tools

answer = tools.named_services.object_action(
    namespace="mail",
    action="send",
    payload={"to": "team@example.org", "subject": "Squares", "text": str([n * n for n in range(10)])},
)
if answer["ok"]:
    print("sent", answer["ret"]["message_id"])
elif answer["error"]["code"] == "consent_required":
    consent = answer["error"]["details"]["consent"]
    sys.exit(f"{consent['reason']}: {consent['url']}")
else:
    sys.exit(f"{answer['error']['code']}: {answer['error']['message']}")
