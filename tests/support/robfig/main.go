// Answers with robfig/cron's ticks. Each line of input is a question in JSON, and each line of output a list of
// Unix times, or null if the schedule is refused. A schedule that never ticks has an empty list.
package main

import (
	"encoding/json"
	"os"
	"time"

	"github.com/robfig/cron/v3"
)

func main() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var question struct {
			Schedule, Zone string
			After          int64
			Count          int
		}
		if in.Decode(&question) != nil {
			return
		}
		var ticks []int64
		if _, err := cron.ParseStandard(question.Schedule); err == nil {
			schedule, err := cron.ParseStandard("TZ=" + question.Zone + " " + question.Schedule)
			if err != nil {
				panic(err)
			}
			ticks = []int64{}
			for at := schedule.Next(time.Unix(question.After, 0)); !at.IsZero() && len(ticks) < question.Count; at = schedule.Next(at) {
				ticks = append(ticks, at.Unix())
			}
		}
		out.Encode(ticks)
	}
}
