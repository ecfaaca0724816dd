package expr

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

var timeFunctions = map[string]function{
	"time_now":     {"", func(r *run, _ []any) (any, error) { return stamp(r.env.Now()), nil }},
	"time_now_utc": {"", func(r *run, _ []any) (any, error) { return stamp(r.env.Now().UTC()), nil }},
	"time_utc":     ofTimes("s", func(t []time.Time) any { return stamp(t[0].UTC()) }),
	"time_diff":    ofTimes("s s", func(t []time.Time) any { return t[1].Sub(t[0]).String() }),
	"time_after":   ofTimes("s s", func(t []time.Time) any { return t[0].After(t[1]) }),
	"time_before":  ofTimes("s s", func(t []time.Time) any { return t[0].Before(t[1]) }),
	"time_between": ofTimes("s s s", func(t []time.Time) any { return t[0].After(t[1]) && t[0].Before(t[2]) }),
	"time_to_cron": ofTimes("s", func(t []time.Time) any {
		return fmt.Sprintf("%d %d %d %d %d", t[0].Minute(), t[0].Hour(), t[0].Day(), t[0].Month(), t[0].Weekday())
	}),
	"time_add":      ofTimeAndDuration(time.Time.Add),
	"time_truncate": ofTimeAndDuration(time.Time.Truncate),
	"time_parse": {"s s", func(_ *run, a []any) (any, error) {
		// A layout of digits means epoch seconds, unless it starts with Go's year, as 20060102 does.
		if _, err := strconv.ParseInt(a[0].(string), 10, 64); err == nil && !strings.HasPrefix(a[0].(string), "2006") {
			epoch, err := strconv.ParseInt(a[1].(string), 10, 64)
			return stamp(time.Unix(epoch, 0).UTC()), err
		}
		t, err := time.Parse(a[0].(string), a[1].(string))
		return stamp(t), err
	}},
	"time_since": {"s s s", func(r *run, a []any) (any, error) {
		layout := cmp.Or(a[0].(string), time.RFC3339)
		start, err := time.Parse(layout, a[1].(string))
		if err != nil {
			return nil, err
		}
		if a[2] == "" {
			return r.env.Now().Sub(start).String(), nil
		}
		end, err := time.Parse(layout, a[2].(string))
		return end.Sub(start).String(), err
	}},
}

func stamp(t time.Time) string { return t.Format(time.RFC3339) }

func ofTimes(signature string, f func([]time.Time) any) function {
	return function{signature, func(_ *run, a []any) (_ any, err error) {
		times := make([]time.Time, len(a))
		for i, arg := range a {
			if times[i], err = time.Parse(time.RFC3339, arg.(string)); err != nil {
				return nil, err
			}
		}
		return f(times), nil
	}}
}

func ofTimeAndDuration(f func(time.Time, time.Duration) time.Time) function {
	return function{"s s", func(_ *run, a []any) (any, error) {
		t, err := time.Parse(time.RFC3339, a[0].(string))
		if err != nil {
			return nil, err
		}
		d, err := time.ParseDuration(a[1].(string))
		return stamp(f(t, d)), err
	}}
}
