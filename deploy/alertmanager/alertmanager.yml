# Sends evalstream's alerts to Slack. If you have a config already, add the template and the
# receiver to it, and this route as a child that matches alertname=~"Evalstream.*".
templates: [evalstream.tmpl]

route:
  receiver: evalstream
  group_by: [alertname, assistant, metric]
  # The rules give an incident one alert, so an alert that joins a group is news.
  group_interval: 1m

receivers:
  - name: evalstream
    # Other receivers take the plain `evalstream.title` and `evalstream.text`.
    slack_configs:
      # This file holds the address of a Slack incoming webhook.
      - api_url_file: slack-url
        send_resolved: true
        title: '{{ template "evalstream.slack.title" . }}'
        fallback: '{{ template "evalstream.slack.title" . }}'
        text: '{{ template "evalstream.slack.text" . }}'
