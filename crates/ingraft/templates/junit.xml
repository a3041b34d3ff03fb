<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{{ name }}" tests="{{ cases.len() }}" failures="{{ self.count_cases("failure") }}" errors="{{ self.count_cases("error") }}" skipped="{{ self.count_cases("skipped") }}">
    {%- for case in cases %}
    <testcase classname="ingraft" name="{{ case.name }}">
      {%- if let Some(element) = case.element %}
      <{{ element }} message="{{ case.message }}"/>
      {%- endif %}
      <system-out>{{ case.message }}</system-out>
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
<!-- Made by ingraft -->
