package recipes

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/leasehold/leasehold/lease"
)

func settleHandler(leases *lease.Client, settle func(context.Context, *lease.Lease) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var keys []string
		for _, id := range r.URL.Query()["row"] {
			keys = append(keys, "row:"+id)
		}
		err := leases.Do(r.Context(), keys, settle, lease.NoWait())

		var busy *lease.BusyError
		switch {
		case err == nil:
			w.WriteHeader(http.StatusNoContent)
		case !errors.Is(err, lease.ErrNotGranted): // the work failed, or lost its lease
			http.Error(w, "the rows may be partly settled", http.StatusInternalServerError)
		case errors.As(err, &busy):
			var held []string
			for _, h := range busy.Holders {
				held = append(held, h.Key)
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusConflict)
			_ = json.NewEncoder(w).Encode(map[string][]string{"busy": held})
		case errors.Is(err, lease.ErrInvalid):
			http.Error(w, "bad list of rows", http.StatusBadRequest)
		default:
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		}
	}
}
