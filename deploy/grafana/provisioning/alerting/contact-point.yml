# Each rule names this contact point. There is no `policies` key on purpose: provisioning one
# would replace your whole notification policy tree.
apiVersion: 1
contactPoints:
  - name: evalstream
    receivers:
      - uid: evalstream-webhook
        type: webhook
        settings:
          url: ${ALERT_WEBHOOK_URL}
          # From templates.yml. For `type: slack`, set `title` and `text` to the templates
          # evalstream.slack.title and evalstream.slack.text.
          title: '{{ template "evalstream.title" . }}'
          message: '{{ template "evalstream.text" . }}'
